/* Ctrl-C and SIGTERM, put off until the run has been saved. */
#ifndef TRAIN_INTERRUPT_H
#define TRAIN_INTERRUPT_H

#include <stdbool.h>

void interrupt_defer(void);
/* On any rank, so all ranks ask together. */
bool interrupt_pending(void);
/* Ends the process by the signal that came, if one did, so that a calling script stops too. */
void interrupt_deliver(void);

#endif
