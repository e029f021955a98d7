/* Steps through its own work, one instruction at a time, and writes what a sample would hold at each to
 * `steps`, with the true return addresses. Its mappings go to `maps`. `steps.rs` reads both. */
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define ESCAPE(value) __asm__ volatile("" : : "r"(value) : "memory")

enum { RED_ZONE = 128, MOST_CALLS = 256 };

static int steps;
static uint64_t initial_sp;
static volatile int finished;

#ifdef __x86_64__
#include "stepper_x86_64.h"
#else
#include "stepper_aarch64.h"
#endif

FRAME int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

FRAME void use_library(void) {
    char *words[6], text[40];
    struct timespec now;
    for (int index = 0; index < 6; index++) {
        snprintf(text, sizeof text, "%x %s", index * 7919 % 13, "word");
        words[index] = strdup(text);
    }
    qsort(words, 6, sizeof *words, compare);
    snprintf(text, sizeof text, "%.3f", strtod("2.71828", NULL));
    for (int index = 0; index < 6; index++) free(words[index]);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    ESCAPE(getppid());
}

FRAME int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
FRAME int with_alloca(int n) { ESCAPE(alloca(n * 24)); return fibonacci(n) + 1; }
FRAME int realigned(int n) { _Alignas(128) char room[128]; ESCAPE(room); return with_alloca(n) + 1; }
FRAME int tail_call(int n) { return realigned(n + 1); }

FRAME int choose(int n) {
    switch (n) {
    case 0: return fibonacci(3) + 2;
    case 1: return tail_call(4) * 3;
    case 2: return with_alloca(2) - 5;
    case 3: return realigned(1) ^ 7;
    case 4: return tail_call(2);
    default: return n;
    }
}

static void *escape[5];
FRAME __attribute__((noreturn)) void never_returns(void) { ESCAPE(fibonacci(3)); finished = 1; __builtin_longjmp(escape, 1); }
FRAME void ends_in_call(void) { char room[72]; ESCAPE(room); never_returns(); }

#ifdef ASSEMBLY
/* OpenSSL's own assembly, with which its CFI is out of step in places. */
void *EVP_CIPHER_CTX_new(void), *EVP_aes_256_gcm(void), *EVP_aes_128_cbc(void), *EVP_chacha20_poly1305(void);
int EVP_EncryptInit(void *, void *, void *, void *), EVP_EncryptUpdate(void *, void *, int *, void *, int);
int SHA1_Update(void *, void *, size_t), SHA256_Update(void *, void *, size_t), SHA512_Update(void *, void *, size_t);
static void *ciphers[3];
static char plain[1024], digests[3][256];

FRAME void use_assembly(void) {
    static char secret[1024];
    int length;
    USE_OWN_ASSEMBLY();
    for (int index = 0; index < 3; index++) EVP_EncryptUpdate(ciphers[index], secret, &length, plain, sizeof plain);
    SHA1_Update(digests[0], plain, 128), SHA256_Update(digests[1], plain, 128), SHA512_Update(digests[2], plain, 256);
    ESCAPE(0);
}

__attribute__((constructor)) static void prepare_assembly(void) {
    void *kinds[] = {EVP_aes_256_gcm(), EVP_aes_128_cbc(), EVP_chacha20_poly1305()};
    for (int index = 0; index < 3; index++) EVP_EncryptInit(ciphers[index] = EVP_CIPHER_CTX_new(), kinds[index], plain, plain);
}
#endif

FRAME void work(void) {
#ifdef ASSEMBLY
    use_assembly();
#endif
    use_library();
    for (int n = 0; n < 6; n++) ESCAPE(choose(n));
    ends_in_call();
}

/* Every recorded stack passes through here. */
FRAME void stepped(void) {
    if (__builtin_setjmp(escape)) return;
    START_STEPPING();
    work();
    ESCAPE(0);
}

int main(int argc, char **argv) {
    static char maps[1 << 16];
    (void)argc;
    initial_sp = (uint64_t)(argv - 1);
    steps = creat("steps", 0600);
    if (prepare_stepping()) stepped();
    size_t length = fread(maps, 1, sizeof maps, fopen("/proc/self/maps", "r"));
    return write(creat("maps", 0600), maps, length) != (ssize_t)length;
}
