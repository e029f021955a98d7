/* Preloaded, it takes so many pthread keys that the interpreter's is not among those in the thread's own block. */
#include <pthread.h>

__attribute__((constructor)) static void take_keys(void) {
    for (pthread_key_t key = 0; key < 70 && !pthread_key_create(&key, NULL);) {}
}
