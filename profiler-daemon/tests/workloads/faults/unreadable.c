/* Makes its own memory block whoever reads it, prints `ready`, and waits.
 *   unreadable         a sleeping thread's stack is under a userfaultfd that nobody serves
 *   unreadable FILE    its mmap lock is held, once a line of input says that FILE's server has stopped
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STACK_BYTES (1 << 20)

static volatile pid_t started;
static char *mapped;

/* Starts a thread, and waits until it sleeps in the system call with this number. */
static void start(void *(*routine)(void *), const pthread_attr_t *attributes, int call) {
    pthread_t thread;
    char path[64], text[32] = "";
    started = 0;
    if (pthread_create(&thread, attributes, routine, NULL)) abort();
    while (!started) usleep(1000);
    sprintf(path, "/proc/self/task/%d/syscall", started);
    for (int file = open(path, O_RDONLY); atoi(text) != call; usleep(1000))
        if (pread(file, text, sizeof text - 1, 0) < 0) abort();
}

static void *sleep_deep(void *unused) {
    char gap[65536];
    __asm__ volatile("" : : "r"(gap) : "memory");
    started = gettid();
    syscall(SYS_pause);
    __asm__ volatile("" : : "r"(gap) : "memory");
    return unused;
}

static void lose_stack(void) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    start(sleep_deep, &attributes, SYS_pause);
    /* All but the thread's control block. */
    struct uffdio_register range = {{(size_t)stack, STACK_BYTES - 32768}, UFFDIO_REGISTER_MODE_MISSING};
    int faults = syscall(SYS_userfaultfd, 0);
    if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) || ioctl(faults, UFFDIO_REGISTER, &range)) abort();
    madvise(stack, range.range.len, MADV_DONTNEED);
}

/* Unlike a page fault, this keeps the lock while it waits for the server, in all but recent kernels. */
static void *read_page(void *unused) {
    char byte;
    int memory = open("/proc/self/mem", O_RDONLY);
    started = gettid();
    return pread(memory, &byte, 1, (off_t)mapped + 3 * 4096) < 0 ? NULL : unused;
}

static volatile int may_write;

/* Once a writer waits for the lock, so do all readers. In recent kernels it gets the lock, and then waits
 * for the dirty page that it replaces to be written. */
static void *want_lock(void *unused) {
    started = gettid();
    while (!may_write) usleep(1000);
    mmap(mapped, 4096, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return unused;
}

static void hold_lock(const char *path) {
    char line[16];
    mapped = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    madvise(mapped, 4 * 4096, MADV_RANDOM);
    *mapped = 1;
    if (write(1, "ready\n", 6) < 0 || read(0, line, sizeof line) < 0) abort();
    start(want_lock, NULL, SYS_clock_nanosleep);
    start(read_page, NULL, SYS_pread64);
    may_write = 1;
    usleep(100000);
}

int main(int count, char **arguments) {
    mlockall(MCL_CURRENT);
    if (count > 1) hold_lock(arguments[1]);
    else lose_stack();
    if (write(1, "ready\n", 6) < 0) abort();
    for (;;) pause();
}
