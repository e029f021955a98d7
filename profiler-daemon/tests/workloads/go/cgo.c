#include <pthread.h>
#include <semaphore.h>
#include "_cgo_export.h"

static __attribute__((noinline, noclone)) void c_spin(void) {
    for (volatile int turn = 0; turn < 200000; turn++) {}
}

void c_inner(void) {
    c_spin();
    __asm__ volatile("");
}

/* Its frame has no fixed size, so it can be left only if Go's frames gave its registers back. */
void c_outer(void) {
    volatile int size = 40;
    volatile char room[size];
    c_spin();
    calledBack();
    room[0] = room[1];
}

void c_idle(void) {
    sem_t never;
    sem_init(&never, 0, 0);
    while (sem_wait(&never)) {}
}

static sem_t asked, done;

static void *c_thread(void *unused) {
    for (;; sem_post(&done)) {
        while (sem_wait(&asked)) {}
        calledOnThread();
    }
    return unused;
}

void c_on_thread(void) {
    static pthread_t thread;
    if (!thread) {
        sem_init(&asked, 0, 0);
        sem_init(&done, 0, 0);
        pthread_create(&thread, NULL, c_thread, NULL);
    }
    sem_post(&asked);
    while (sem_wait(&done)) {}
}
