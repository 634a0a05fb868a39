/* The c target's entry point. Python acts on Ctrl-C only once C returns, so a handler jumps out of the model.
   That is safe anywhere in it, since it holds no lock and allocates nothing. */

#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

static int run_model(char *arena, void **weights, void **tensors);

static sigjmp_buf way_out;
static pthread_t runner;
static volatile sig_atomic_t is_running, is_interrupted;

static void on_interrupt(int number)
{
    is_interrupted = 1;
    if (!pthread_equal(pthread_self(), runner)) {
        pthread_kill(runner, number);
    } else if (is_running) {
        is_running = 0;
        siglongjmp(way_out, 1);
    }
}

/* Gives -1 if the run was cut short. The signal then goes to the handler that it was meant for. */
int run(char *arena, void **weights, void **tensors, int is_main_thread)
{
    int (*volatile model)(char *, void **, void **) = run_model;
    volatile int status = -1;
    struct sigaction ours = {.sa_flags = SA_NODEFER}, theirs;
    if (!is_main_thread) return model(arena, weights, tensors);
    runner = pthread_self();
    is_interrupted = 0;
    ours.sa_handler = on_interrupt;
    sigemptyset(&ours.sa_mask);
    sigaction(SIGINT, &ours, &theirs);
    if (!sigsetjmp(way_out, 0)) {
        is_running = theirs.sa_handler != SIG_IGN;
        if (!is_interrupted) status = model(arena, weights, tensors);
        is_running = 0;
    }
    sigaction(SIGINT, &theirs, 0);
    if (is_interrupted) raise(SIGINT);
    return status;
}
