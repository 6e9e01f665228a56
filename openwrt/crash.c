// Linked into the router builds, where a panic is a bare trap: messages and places would take 33 KB of
// flash. This prints the trap's address, which docs/guide/troubleshooting.md turns into a line of the source.
// It is C because the Rust code forbids `unsafe`, which a handler that reads the registers needs.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

static void put_hex(char *last_digit, unsigned long long number)
{
	for (char *digit = last_digit; *digit != 'x'; digit--, number /= 16)
		*digit = "0123456789abcdef"[number % 16];
}

static void report(int number, siginfo_t *info, void *context)
{
	const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#if defined(__mips__)
	unsigned long long here = registers->pc, caller = registers->gregs[31];
#elif defined(__arm__)
	unsigned long long here = registers->arm_pc, caller = registers->arm_lr;
#elif defined(__aarch64__)
	unsigned long long here = registers->pc, caller = registers->regs[30];
#else
	// x86-64 has no register for the caller.
	unsigned long long here = registers->gregs[REG_RIP], caller = 0;
#endif
	char line[] = "shared-state: crashed at 0x00000000 from 0x00000000\n";
	put_hex(line + sizeof "shared-state: crashed at 0x00000000" - 2, here);
	put_hex(line + sizeof line - 3, caller);
	(void)info;
	(void)!write(STDERR_FILENO, line, sizeof line - 1);
	// The handler has been reset, so this ends the process.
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
