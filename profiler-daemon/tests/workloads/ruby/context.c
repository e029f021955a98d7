// Keeps a context as CRuby does, for building with each model of thread-local storage.
#include <pthread.h>
#include <stdio.h>

struct frame { long before[3], self; };
struct context { long stack, words; struct frame *frame; long tag; };

__thread long neighbours[3] = {1, 2, 3};
VISIBILITY __thread struct context *ruby_current_ec;

long rb_current_receiver(void) {
    struct context *volatile context = ruby_current_ec;
    return context->frame->self;
}

int wait_in_context(void) {
    static struct context context = {.tag = 12345};
    ruby_current_ec = &context;
    printf("%lu\n", (unsigned long)pthread_self());
    fflush(stdout);
    return getchar();
}
