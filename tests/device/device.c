#include <stdlib.h>

#include "support/harness.h"

START_TEST(an_unknown_selector_lists_the_devices)
{
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "no such card"), TALWEG_NO_DEVICE,
            talweg_device_name(test_device()));
    ck_assert_ptr_null(device);
}
END_TEST

START_TEST(no_platform_names_the_remedy)
{
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1);
    talweg_device *device;
    REFUSED(talweg_device_open(&device, NULL), TALWEG_NO_DEVICE, "pocl-opencl-icd");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *choice = add_case(suite, "choice", "");
    tcase_add_test(choice, an_unknown_selector_lists_the_devices);
    tcase_add_test(choice, no_platform_names_the_remedy);
}
