/* The workers pin themselves, each in a native kernel. PoCL's own POCL_AFFINITY=1 would not do: it
 * aborts in a cpuset, setenv races with other threads, and child processes inherit the variable. */
#include "device/pinning.h"

#include <stdlib.h>
#include <string.h>

/* Ranks may share this machine's cores, and each waits for the slowest. */
static bool is_one_of_several_ranks(void)
{
    /* From Open MPI, MPICH and its kin, Slurm, and torchrun. */
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS",
                                        "WORLD_SIZE"};
    for (size_t i = 0; i < TW_COUNT(sizes); i++) {
        const char *size = getenv(sizes[i]);
        if (size && strtol(size, NULL, 10) > 1)
            return true;
    }
    return false;
}

static void CL_CALLBACK pin_worker(void *workers)
{
    tw_pin_with_peers(*(size_t *)workers);
}

/* Each kernel has a queue of its own, so that all of them run at once. */
static talweg_status run_on_each_worker(talweg_device *device, size_t workers)
{
    cl_command_queue *queues = calloc(workers, sizeof(cl_command_queue));
    talweg_status status = queues ? TALWEG_OK : TW_OUT_OF_MEMORY();
    size_t count = 0;
    for (cl_int code; status == TALWEG_OK && count < workers; count += code == CL_SUCCESS) {
        queues[count] = clCreateCommandQueue(device->context, device->info.id, 0, &code);
        status = tw_cl_status(code, "clCreateCommandQueue");
        if (status == TALWEG_OK)
            status = TW_CL(clEnqueueNativeKernel, queues[count], pin_worker, &workers,
                           sizeof workers, 0, NULL, NULL, 0, NULL, NULL);
        if (status == TALWEG_OK)
            status = TW_CL(clFlush, queues[count]);
    }
    for (size_t i = 0; i < count; i++) {
        clFinish(queues[i]);
        clReleaseCommandQueue(queues[i]);
    }
    free(queues);
    return status;
}

bool tw_can_pin_workers(const tw_device_info *info)
{
    return strcmp(info->platform, "Portable Computing Language") == 0 &&
           info->type & CL_DEVICE_TYPE_CPU && info->compute_units >= 2 &&
           info->compute_units == tw_pinnable_cores() && !getenv("POCL_AFFINITY") &&
           !is_one_of_several_ranks();
}

talweg_status tw_pin_workers(talweg_device *device)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    return atomic_flag_test_and_set(&done) ? TALWEG_OK
                                           : run_on_each_worker(device, device->info.compute_units);
}
