/* A user's program that needs libtalweg_mpi. Joining too early is an error, and no crash. */
#include <stdio.h>

#include <talweg/mpi.h>

int main(void)
{
    talweg_device *device;
    if (talweg_mpi_device_open(&device, NULL, MPI_COMM_WORLD) != TALWEG_OK)
        puts(talweg_last_error());
    return 0;
}
