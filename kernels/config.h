/* What is compiled into a program. The host puts the real values in this file's place, and this
 * sample, for AdamW on a GPU, lets an editor check the other files. */
#pragma once

/* The launch profile. */
#define GPU 1
#define WIDTH 4
#define GROUP_SIZE 256
#define TILE_SIZE 4096U

/* The bank's layout. The masks have a ROLE_BIT for each role. */
#define FORMAT_OF(role) FORMAT_F32
#define USED_FORMATS 0x1   /* a bit for each that FORMAT_OF can give */
#define HAS_BLOCKS 0       /* a role of the bank is quantised */
#define BANK_ROLES 0x603   /* some tensor has them */
#define SHARED_ROLES 0x603 /* all have them */
#define BOUND_ROLES 0x0    /* in the caller's buffers */
#define COPY_ROLES 0x0     /* other versions of the weights, such as their average */
#define RELATIVE_ROLES 0x0 /* stored as offsets from the parameters */
#define DERIVES_AVERAGE 0  /* it is worked out from such an offset, on request */
#define SPARSE 0
#define CAUTIOUS 0 /* some group has cautious_decay */
#define MONITORED 0
#define PENDING_ROLES 0x0 /* their blocks are longer than a vector */
#define PENDING_COUNT 0
#define PAIRED 0 /* see LANES in common/vector.cl */

/* The rule's row, as the fields of Options, State and Scalars. */
/* clang-format off */
#define EACH_OPTION(X)                                                                          \
    X(float, one_minus_beta1, values[1]) X(float, log_beta1, values[2])                         \
    X(float, one_minus_beta2, values[4]) X(float, log_beta2, values[5]) X(float, eps, values[6]) \
    X(float, eps_root, values[9]) X(int, amsgrad, 0) X(int, bias_correction, values[15])        \
    X(int, eps_hat, values[18])
/* clang-format on */
#define EACH_UNUSED_OPTION(X) X(amsgrad) /* 0 in every group */
#define EACH_SLOT(X) X(exp_avg, 9, 0) X(exp_avg_sq, 10, 0) X(max_exp_avg_sq, 11, 0)
#define EACH_SCALAR(X)
#define UNPROVEN_SIGNS 0x0 /* slots that a user's rule must keep at 0 or above */
#define FIRST_SLOT exp_avg
#define STATE_BLUR 0.0F /* see formats/table.h */
#define RULE_PREPARES 1
#define NEEDS_TENSOR_NORMS 0

/* For the matrix product: the side of a work-group, and the local memory that it may take. */
#define ITEMS 16
#define LOCAL_BYTES 32768

/* For the solvers. */
#define FP64 0
#define VECTORS 4
#define FINISH_GROUP_SIZE 64
#define BLOCK 32
#define PATCH 4
