#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "ranks.h"

/* Atomic, since one of the driver's threads may take the signal. */
static atomic_int caught;

static void remember(int number)
{
    caught = number;
}

void interrupt_defer(void)
{
    const struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool interrupt_pending(void)
{
    return ranks_sum(caught) != 0;
}

void interrupt_deliver(void)
{
    if (!caught)
        return;
    signal(caught, SIG_DFL);
    raise(caught);
}
