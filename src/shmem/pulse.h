/*
 * pulse.h
 *	  Showing other processes that a worker is still running.
 *
 * A worker can be busy with one piece of work for any length of time, so a timer writes its pulse.
 * The pulse stops with the process, as on SIGSTOP or in a read from a disk that does not answer.
 */
#ifndef PUSHIDX_SHMEM_PULSE_H
#define PUSHIDX_SHMEM_PULSE_H

#define PULSE_INTERVAL_MS 1000

/* In shared memory: the time of the last beat, in milliseconds that wrap around. */
typedef volatile uint32 Pulse;

/* For the worker.  The timer skips a beat if the function, called in a signal handler, says so. */
extern void pulse_start(Pulse *pulse, bool (*is_stuck)(void));
extern void pulse_beat(void);

/*
 * The same with a timer that runs only while the process does, so the caller must beat while it is
 * idle.  The server's own timeouts would read the clock at the end of each decoded transaction.
 */
extern void pulse_start_on_cpu(Pulse *pulse, bool (*is_stuck)(void));

/* How many milliseconds ago the last beat was. */
extern uint32 pulse_silence(const Pulse *pulse);

#endif /* PUSHIDX_SHMEM_PULSE_H */
