/* What the two halves of the layer share: timing.c holds commands back, and memory.c keeps the
 * device's memory apart from the host's. */
#ifndef TESTS_DISCRETE_PARTS_H
#define TESTS_DISCRETE_PARTS_H

#include "layer/entry.h"

#define WAIT_LIST cl_uint n, const cl_event *list, cl_event *event

extern const cl_icd_dispatch *card_driver;
/* The driver behind timing.c's delays. */
extern const cl_icd_dispatch card_delayed;

#endif
