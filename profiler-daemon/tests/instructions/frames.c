/* Functions with every shape of frame. The program is analyzed, never run. */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

volatile long sink;
jmp_buf recovery;

KEEP _Noreturn void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    exit(1);
}

KEEP static long leaf(long x) { return x * 3 + sink; }

/* GCC does not align the stack for a callee that it knows to need no alignment. */
KEEP long unaligned_calls(long x) { return leaf(x) + leaf(x + 1); }

KEEP long shrink_wrapped(const char *text, long n) {
    if (!text) return -1;
    if (n < 0) abort();
    long total = 0;
    while (n--) total += puts(text) + total / 3;
    return total;
}

KEEP long stack_arguments(long a, long b) {
    if (a == b) die("%ld %ld %ld %ld %ld %ld %ld", a, b, a + 1, b + 1, a + 2, b + 2, sink);
    return printf("%ld %ld %ld %ld %ld %ld %ld %ld", a, b, a + 1, b + 1, a + 2, b + 2, sink, sink) + a;
}

KEEP long variable_frame(long n) {
    char *text = n > 8 ? alloca(n) : "";
    for (long i = 1; i < n; i++) {
        char line[i];
        sink += read(0, line, i);
    }
    return puts(text) + n;
}

KEEP long realigned(long n) {
    _Alignas(64) char block[128];
    return read(0, block, n) + block[n];
}

KEEP long huge_frame(long n) {
    char block[150000];
    return read(0, block, n) + block[n];
}

KEEP long choose(int kind, long x) {
    switch (kind) {
    case 0: return leaf(x) + x;
    case 1: return puts("one") + x;
    case 2: die("two");
    case 3: return shrink_wrapped("three", x);
    case 4: return x / sink;
    case 5: abort();
    case 6: longjmp(recovery, 1);
    default: return 0;
    }
}

KEEP long interpret(const unsigned char *program) {
    static const void *const handlers[] = {&&add, &&print, &&stop};
    long value = 0;
    goto *handlers[*program++];
add:
    value += sink;
    goto *handlers[*program++];
print:
    printf("%ld", value);
    goto *handlers[*program++];
stop:
    return value;
}

KEEP long tail_call(long (*next)(long), long x) { return next(x + puts("tail")); }

KEEP __attribute__((cold)) void complain(long x) { fprintf(stderr, "%ld", x); }

KEEP long with_cold_part(long x, long y) {
    if (leaf(x) == y) {
        complain(x);
        y += puts("rare");
    }
    if (getpid() == x) abort();
    return x + y;
}

KEEP void *endless(void *argument) {
    for (long round = 0;; round++) sink += write(1, argument, round);
}

int main(int count, char **words) {
    pthread_t thread;
    if (setjmp(recovery)) return 1;
    pthread_create(&thread, 0, endless, strdup(words[0]));
    exit(choose(count, atol(words[1])));
}
