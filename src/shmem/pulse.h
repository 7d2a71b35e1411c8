/*
 * pulse.h
 *	  Showing other processes that a worker is still running.
 *
 * A worker can be busy with one piece of work for any length of time, so a timer writes the time to
 * shared memory.  Each write is a "beat".  The beats stop when the process does, as on SIGSTOP or
 * in a read from a disk that does not answer.
 */
#ifndef PUSHIDX_SHMEM_PULSE_H
#define PUSHIDX_SHMEM_PULSE_H

#define PULSE_INTERVAL_MS 1000

/* In shared memory: the time of the last beat, in milliseconds that wrap around. */
typedef volatile uint32 Pulse;

extern void pulse_start(Pulse *pulse, bool (*is_stuck)(void));
extern void pulse_beat(void);
extern void pulse_start_on_cpu(Pulse *pulse, bool (*is_stuck)(void));
extern uint32 pulse_silence(const Pulse *pulse);

#endif /* PUSHIDX_SHMEM_PULSE_H */
