/*
 * pulse.c
 *	  Showing other processes that a worker is still running.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/time.h>

#include "portability/instr_time.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "shmem/pulse.h"

/* Short enough that a process which mostly waits for the disk still beats. */
#define CPU_INTERVAL_US 20000

static Pulse *my_pulse;
static bool (*am_stuck)(void);

/* Unlike the time of day, this clock does not jump when it is set or the machine wakes up. */
static uint32
read_clock(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (uint32) (INSTR_TIME_GET_MICROSEC(now) / 1000);
}

/* Write the time to this process's pulse, which must have been started. */
void
pulse_beat(void)
{
	*my_pulse = read_clock();
}

static void
beat_unless_stuck(void)
{
	if (!am_stuck())
		pulse_beat();
}

/*
 * Beat every PULSE_INTERVAL_MS from now on.  The timer calls "is_stuck" in a signal handler, and
 * skips the beat if that returns true.
 */
void
pulse_start(Pulse *pulse, bool (*is_stuck)(void))
{
	my_pulse = pulse;
	am_stuck = is_stuck;
	pulse_beat();
	enable_timeout_every(RegisterTimeout(USER_TIMEOUT, beat_unless_stuck),
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PULSE_INTERVAL_MS),
						 PULSE_INTERVAL_MS);
}

static void
handle_cpu_timer(SIGNAL_ARGS)
{
	beat_unless_stuck();
}

/*
 * Like pulse_start(), but the timer runs only while the process uses the CPU, so the caller must
 * call pulse_beat() while it is idle.  This is for the decoder: with one of the server's timeouts
 * active, the end of each decoded transaction would read the clock.
 */
void
pulse_start_on_cpu(Pulse *pulse, bool (*is_stuck)(void))
{
	const struct itimerval interval = {{0, CPU_INTERVAL_US}, {0, CPU_INTERVAL_US}};

	my_pulse = pulse;
	am_stuck = is_stuck;
	pulse_beat();
	pqsignal(SIGPROF, handle_cpu_timer);
	if (setitimer(ITIMER_PROF, &interval, NULL) != 0)
		elog(ERROR, "could not start a timer: %m");
}

/* How many milliseconds ago the last beat was.  Any process may ask. */
uint32
pulse_silence(const Pulse *pulse)
{
	uint32 last = *pulse;

	return read_clock() - last;
}
