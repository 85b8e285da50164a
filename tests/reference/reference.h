/* Every built-in rule in plain double precision, at the defaults of its own options. It is written
 * from docs/rules.md, and shares no code with the library. talweg-bench checks its results
 * against it too. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include <talweg/talweg.h>

/* A matrix, or with `is_vector` one row. All arrays have an entry for each element, of which a
 * scalar slot uses the first and a factor the first few. SOAP's bases and covariances have more. */
typedef struct {
    const talweg_rule *rule;
    size_t rows, columns;
    bool is_vector;

    double lr, weight_decay, lookahead;
    double ema; /* below 0 for none */
    bool decoupled;

    double steps, averaged_steps;
    double *param, *grad, *iterate, *average, *row_var, *col_var;
    double *basis, *covariance;
    double *slots[TALWEG_MAX_SLOTS];
} plain_tensor;

/* With the rule's defaults, and all values 0. False for an unknown rule, or without memory. */
bool plain_create(plain_tensor *out, const talweg_rule *rule, size_t rows, size_t columns);
void plain_destroy(plain_tensor *tensor);
/* The two have the same rule and shape. */
void plain_copy(plain_tensor *to, const plain_tensor *from);

/* The array of a role by its name in the library, or NULL. */
double *plain_role(const plain_tensor *tensor, const char *role);
/* Starts every copy of the weights from `param`. */
void plain_restart(plain_tensor *tensor);
/* It uses up `grad`. */
void plain_step(plain_tensor *tensor);

/* rules.c: moves `w`, which has had its decay, and the state. NULL for an unknown rule. */
typedef void plain_update(plain_tensor *tensor, double *w);
plain_update *plain_update_of(const char *rule);
/* soap.c: replaces a matrix's `grad` with the direction of SOAP's step, and moves the state. */
void plain_soap_direction(plain_tensor *p);

#endif
