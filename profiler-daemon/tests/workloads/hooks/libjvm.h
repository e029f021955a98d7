/* A stand-in for libjvm.so. Its n-th thread is called vm-n, and has the object OBJECT(n). */
#include <pthread.h>

#define OBJECT(n) ((void *)(0x70000000L + 16 * (n)))

/* Makes threads, and returns once they have stored their objects. The odd ones have ended by then. */
void jvm_start(int count);
/* Makes a thread that spins for half a second, and waits for it. */
void jvm_work(void);
/* Calls pthread_create so that it fails. */
void jvm_fail(void);
/* Jumps to pthread_create. Without a routine, the thread gets one of the library's. */
int jvm_jump(pthread_t *thread, void *(*routine)(void *));
/* Calls pthread_setspecific about 20,000 times a second, for ever. */
void *jvm_storm(void *unused);
