/* Turns the SIGBUS that a cut or failing file causes into an error. Any other SIGBUS goes where it would have gone. */
#include <setjmp.h>
#include <signal.h>

#include "gather.h"

static _Thread_local sigjmp_buf *volatile way_out;
static struct sigaction displaced;

static void on_bus_error(int number, siginfo_t *cause, void *context) {
    (void)context;
    bool is_fault = cause->si_code > 0;
    if (way_out && is_fault)
        siglongjmp(*way_out, 1);
    sigaction(number, &displaced, NULL);
    /* The displaced handler may hand the signal back, and then it must end the process. */
    displaced = (struct sigaction){.sa_handler = SIG_DFL};
    if (!is_fault) /* a fault repeats by itself */
        raise(number);
}

/* faulthandler and PyTorch's workers install handlers of their own at any time, so every batch looks again. */
void arm_guard(void) {
    struct sigaction current, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
    if (sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction != on_bus_error) {
        sigemptyset(&ours.sa_mask);
        sigaction(SIGBUS, &ours, &displaced);
    }
}

Outcome guarded(Outcome (*work)(void *), void *argument) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        way_out = NULL;
        return UNREADABLE;
    }
    way_out = &here;
    Outcome outcome = work(argument);
    way_out = NULL;
    return outcome;
}
