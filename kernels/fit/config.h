/* What is compiled into a program that fits. The host puts the real values in this file's place,
 * and this sample lets an editor check the other files. */
#pragma once

#define FIT_FP64 0
#define FIT_LANES 16 /* fits that a work-item runs side by side: a CPU's vector, or 1 on a GPU */

/* The model. Its unknowns are the first parameters, and the others are fixed. */
#define FIT_VARIABLES 1
#define FIT_PARAMETERS 2
#define FIT_UNKNOWNS 2
#define FIT_COLUMNS 0, 1 /* each parameter's place in the caller's rows */
#define FIT_SOURCE 0     /* it is the user's OpenCL C, not a formula */
#define FIT_GRADIENT 0   /* and that has model_with_gradient */

/* The data. */
#define FIT_SHARED_X 1
#define FIT_WEIGHTED 0
#define FIT_BOUNDED 0
#define FIT_POISSON 0
