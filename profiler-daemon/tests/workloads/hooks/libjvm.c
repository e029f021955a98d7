/* -DCREATE_BY_GOT and -DSTORE_BY_GOT each move one import from .rela.plt to .rela.dyn. */
#include "libjvm.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../spin.h"

#ifdef CREATE_BY_GOT
extern __typeof__(pthread_create) pthread_create __attribute__((noplt));
#endif
#ifdef STORE_BY_GOT
extern __typeof__(pthread_setspecific) pthread_setspecific __attribute__((noplt));
#endif

static pthread_key_t vm_key, other_key;
static sem_t started;
static long made;

__attribute__((constructor)) static void initialize(void) {
    pthread_key_create(&other_key, NULL);
    pthread_key_create(&vm_key, NULL);
    sem_init(&started, 0, 0);
}

static long enter(void *object) {
    long number = ((char *)object - (char *)OBJECT(0)) / 16;
    char name[32];
    pthread_setspecific(other_key, &made);
    pthread_setspecific(vm_key, object);
    pthread_setspecific(other_key, &started);
    snprintf(name, sizeof name, "vm-%ld", number);
    prctl(PR_SET_NAME, name);
    return number;
}

static void *run(void *object) {
    long number = enter(object);
    sem_post(&started);
    while (number % 2 == 0) pause();
    pthread_setspecific(vm_key, NULL);
    return NULL;
}

static FRAME void *work(void *object) {
    enter(object);
    prctl(PR_SET_NAME, "a-name-too-long-for-the-kernel");
    spin(0.5);
    return NULL;
}

static void *do_nothing(void *unused) { return unused; }

static FRAME pthread_t make_thread(void *(*routine)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, routine, OBJECT(++made))) abort();
    return thread;
}

void jvm_start(int count) {
    while (count--) {
        pthread_t thread = make_thread(run);
        sem_wait(&started);
        if (made % 2) pthread_join(thread, NULL);
    }
}

void jvm_work(void) {
    pthread_join(make_thread(work), NULL);
    STAY();
}

void jvm_fail(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (pthread_attr_setstacksize(&attributes, 1L << 60)) abort();
    if (!pthread_create(&thread, &attributes, run, NULL)) abort();
}

int jvm_jump(pthread_t *thread, void *(*routine)(void *)) {
    return pthread_create(thread, NULL, routine ? routine : do_nothing, NULL);
}

void *jvm_storm(void *unused) {
    /* It goes by the clock, so that a busy machine does not lower the rate. */
    struct timespec next;
    for (clock_gettime(CLOCK_MONOTONIC, &next);; clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL)) {
        for (int call = 0; call < 200; call++) pthread_setspecific(other_key, &made);
        next.tv_nsec += 10000000;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
    }
    return unused;
}
