/* The names that the manual's snippets take as given. PAGE_name says which page is compiled. */
#include <math.h>
#include <stdio.h>

#include <talweg/fit.h>
#include <talweg/host.h>
#include <talweg/solve.h>

#ifdef __cplusplus
#define CL_HPP_TARGET_OPENCL_VERSION 300
#include <talweg/talweg.hpp>
#endif

extern talweg_device *device;
extern talweg_optimizer *opt;
extern talweg_tensor *tensor, *weight, *position, *opacity, *table;
extern talweg_checkpoint *file;
extern talweg_stats stats;
extern const char *path;
extern size_t count, size, points, rank, shape[TALWEG_MAX_RANK];

#if defined(PAGE_README)
extern talweg_tensor *line;
void check(talweg_status status);

#elif defined(PAGE_distributed)
extern int argc;
extern char **argv;
extern bool training;

#elif defined(PAGE_fit)
extern float times[], parameters[];
extern uint8_t outcomes[];
extern talweg_view decays;

#elif defined(PAGE_host_memory)
extern float my_weights[], my_gradient[];
extern void *allocate(size_t bytes, void *user), release(void *slab, void *user), *user;

#elif defined(PAGE_opencl)
extern cl_command_queue queue, other_queue;
extern cl_kernel forward;
extern cl_mem my_weights, this_steps_gradient;
extern cl_event gradients_ready;
#define CLBlastSgemm(...) /* the page leaves most of its arguments out */

#elif defined(PAGE_rows)
extern cl_mem visible, tokens, token_gradients;
extern size_t vocabulary;

#elif defined(PAGE_solvers) || defined(PAGE_least_squares) || defined(PAGE_cpp)
extern void *model;
extern double start[], solution[];
double run_model(void *model, cl_command_queue queue, talweg_view x, talweg_view out);

#elif defined(PAGE_step)
extern int step, batch[];
void backward(void), backward_adding_to_grad(int batch), evaluate(void),
    enqueue_backward(size_t layer);
extern size_t layer_count;
extern talweg_tensor *weights[];
#endif
