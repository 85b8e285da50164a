/* Prints the launch profile of the device that the tests will open. */
#include <stdio.h>
#include <stdlib.h>

#include <talweg/talweg.h>

int main(void)
{
    talweg_device *device;
    if (talweg_device_open(&device, NULL) != TALWEG_OK)
        return EXIT_FAILURE;
    puts(talweg_device_tuning(device));
    talweg_device_close(device);
    return EXIT_SUCCESS;
}
