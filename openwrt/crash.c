// Linked into the router builds, where a panic is a bare trap: messages and places would take 33 KB of
// flash. This prints the trap's address, which docs/guide/troubleshooting.md turns into a line of the source.
// It is C because the Rust code forbids `unsafe`, which a handler that reads the registers needs.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

static void report(int number, siginfo_t *info, void *context)
{
	const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
	unsigned long address = (unsigned long)registers->gregs[REG_RIP];
#elif defined(__arm__)
	unsigned long address = registers->arm_pc;
#else
	unsigned long address = (unsigned long)registers->pc;
#endif
	char line[] = "shared-state: crashed at 0x00000000\n";
	for (char *digit = line + sizeof line - 3; *digit != 'x'; digit--, address /= 16)
		*digit = "0123456789abcdef"[address % 16];
	(void)info;
	(void)!write(STDERR_FILENO, line, sizeof line - 1);
	raise(number);
}

__attribute__((constructor)) static void catch_traps(void)
{
	struct sigaction action = { .sa_sigaction = report, .sa_flags = SA_SIGINFO | (int)SA_RESETHAND };
	sigaction(SIGILL, &action, NULL);
	sigaction(SIGTRAP, &action, NULL);
	sigaction(SIGFPE, &action, NULL);
}

// No thread has a name, but musl's function that would set one brings all of printf with it.
int pthread_setname_np(pthread_t thread, const char *name)
{
	(void)thread;
	(void)name;
	return 0;
}
