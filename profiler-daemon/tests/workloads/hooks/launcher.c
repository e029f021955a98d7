/* Obeys one command a line, and answers each with its pid. With -DLINKED it calls libjvm.so through its
   own PLT; otherwise it loads the library when told to, and calls it through pointers. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../spin.h"
#include "libjvm.h"

static void *library;
static char *program;

#ifdef LINKED
#define JVM(name) name
#define JUMP_ROUTINE do_nothing
#else
#define JVM(name) ((__typeof__(&name))dlsym(library, #name))
#define JUMP_ROUTINE NULL
#endif

__attribute__((unused)) static void *do_nothing(void *unused) { return unused; }

static void *be_foreign(void *unused) {
    pthread_key_t key;
    pthread_key_create(&key, NULL);
    pthread_setspecific(key, &key);
    prctl(PR_SET_NAME, "foreign");
    return unused;
}

/* The gap keeps whatever an earlier call left on the stack, as unused locals often do. */
static FRAME void make_foreign_thread(void) {
    char gap[4096];
    pthread_t thread;
    __asm__ volatile("" : : "r"(gap) : "memory");
    if (pthread_create(&thread, NULL, be_foreign, NULL)) abort();
    pthread_join(thread, NULL);
}

static void *obey(void *is_new);

static void answer(void) {
    printf("%d\n", getpid());
    fflush(stdout);
}

static FRAME void run_command(const char *word, int count) {
    pthread_t thread;
    if (!strcmp(word, "load")) {
        if (!(library = dlopen("libjvm.so", RTLD_LAZY))) abort();
    } else if (!strcmp(word, "start")) {
        JVM(jvm_start)(count);
    } else if (!strcmp(word, "work")) {
        JVM(jvm_work)();
    } else if (!strcmp(word, "fail-then-foreign")) {
        JVM(jvm_fail)();
        make_foreign_thread();
    } else if (!strcmp(word, "jump")) {
        JVM(jvm_jump)(&thread, JUMP_ROUTINE);
        pthread_join(thread, NULL);
    } else if (!strcmp(word, "storm")) {
        pthread_create(&thread, NULL, JVM(jvm_storm), NULL);
    } else if (!strcmp(word, "leave")) {
        pthread_create(&thread, NULL, obey, &thread);
        pthread_exit(NULL);
    } else if (!strcmp(word, "fork")) {
        if (fork()) exit(wait(NULL) < 0);
    } else if (!strcmp(word, "exec")) {
        execl(program, program, "answer", NULL);
    } else if (!strcmp(word, "sleep")) {
        sleep(count);
    } else {
        abort();
    }
    answer();
}

static FRAME void *obey(void *is_new) {
    char line[64], word[64];
    int count = 0;
    if (is_new) answer();
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%s %d", word, &count)) run_command(word, count);
    exit(0);
}

int main(int count, char **arguments) {
    program = arguments[0];
    obey(count > 1 ? arguments : NULL);
    STAY();
}
