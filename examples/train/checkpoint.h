/* --checkpoint and --resume. Talweg saves the optimizer; this adds the place in the data. */
#ifndef TRAIN_CHECKPOINT_H
#define TRAIN_CHECKPOINT_H

#include "trainer.h"

/* Loads the run to resume. A new run starts at the beginning, and is saved there. */
bool checkpoint_begin(position *out, trainer *run);
/* Does nothing without --checkpoint. Save an epoch's end only once it has been reported. */
bool checkpoint_save(const trainer *run, position at);

#endif
