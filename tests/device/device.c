/* Choosing a device, and tuning it. PoCL stands in for a machine with CPUs alone. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>

#include "support/fixture.h"

static void see_only_pocl(void)
{
    setenv("OCL_ICD_VENDORS", POCL_ALONE, 1);
    setenv("POCL_DEVICES", "basic pthread", 1);
    unsetenv("TALWEG_DEVICE");
    unsetenv("TALWEG_PROFILE");
}

/* What the driver calls a device: PoCL's "basic" and "pthread" became "cpu-minimal" and "cpu". */
static const char *name_of(size_t index)
{
    static char names[2][256];
    cl_platform_id platform;
    cl_device_id ids[COUNT(names)];
    CL_OK(clGetPlatformIDs(1, &platform, NULL));
    CL_OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, COUNT(ids), ids, NULL));
    CL_OK(clGetDeviceInfo(ids[index], CL_DEVICE_NAME, sizeof *names, names[index], NULL));
    return names[index];
}

static void assert_opens(const char *selector, const char *part_of_name)
{
    talweg_device *device;
    OK(talweg_device_open(&device, selector));
    ck_assert_msg(strstr(talweg_device_name(device), part_of_name), "\"%s\" opened %s", selector,
                  talweg_device_name(device));
    talweg_device_close(device);
}

START_TEST(an_unknown_selector_lists_the_devices)
{
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "no such card"), TALWEG_NO_DEVICE,
            talweg_device_name(test_device()));
    ck_assert_ptr_null(device);
    char list[600];
    snprintf(list, sizeof list, "choose from: 0: %s (cpu), 1: %s (cpu)", name_of(0), name_of(1));
    REFUSED(talweg_device_open(&device, "2"), TALWEG_NO_DEVICE, list);
}
END_TEST

START_TEST(no_platform_names_the_remedy)
{
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1);
    talweg_device *device;
    REFUSED(talweg_device_open(&device, NULL), TALWEG_NO_DEVICE, "pocl-opencl-icd");
    size_t count;
    REFUSED(talweg_device_count(&count), TALWEG_NO_DEVICE, "no OpenCL platform");
}
END_TEST

START_TEST(a_selector_is_a_kind_an_index_or_part_of_a_name)
{
    ck_assert_str_ne(name_of(0), name_of(1));
    assert_opens("0", name_of(0));
    assert_opens(" 1\r\n", name_of(1));
    for (size_t i = 0; i < 2; i++) {
        char part[12] = "";
        for (size_t j = 0; j + 1 < sizeof part; j++)
            part[j] = (char)toupper(name_of(i)[j + 1]);
        assert_opens(part, name_of(i));
    }
    assert_opens("CPU", "");
    assert_opens("portable computing", "");
}
END_TEST

START_TEST(asking_for_a_gpu_never_gives_a_cpu)
{
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "gpu"), TALWEG_NO_DEVICE, "install its driver");
    setenv("TALWEG_DEVICE", "GPU", 1);
    REFUSED(talweg_device_open(&device, NULL), TALWEG_NO_DEVICE, "TALWEG_DEVICE=\"GPU\"");
}
END_TEST

START_TEST(the_environment_chooses_only_when_the_caller_does_not)
{
    setenv("TALWEG_DEVICE", "1", 1);
    assert_opens(NULL, name_of(1));
    assert_opens("0", name_of(0));
    setenv("TALWEG_DEVICE", "", 1);
    assert_opens(NULL, "");
}
END_TEST

START_TEST(devices_are_listed_in_the_order_of_their_indices)
{
    size_t count;
    OK(talweg_device_count(&count));
    ck_assert_uint_eq(count, 2);
    char text[512];
    OK(talweg_device_describe(text, sizeof text, 1));
    ck_assert_ptr_nonnull(strstr(text, "(cpu, "));
    OK(talweg_device_describe(text, strlen(name_of(1)) + 1, 1));
    ck_assert_str_eq(text, name_of(1));
    REFUSED(talweg_device_describe(text, sizeof text, 2), TALWEG_NO_DEVICE, "the last is 1");
}
END_TEST

static int count_devices(void *unused)
{
    (void)unused;
    size_t count;
    return talweg_device_count(&count) == TALWEG_OK ? (int)count : 0;
}

START_TEST(threads_that_start_together_all_see_the_devices)
{
    thrd_t threads[8];
    for (size_t i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(thrd_create(&threads[i], count_devices, NULL), thrd_success);
    for (size_t i = 0; i < COUNT(threads); i++) {
        int count;
        thrd_join(threads[i], &count);
        ck_assert_int_eq(count, 2);
    }
}
END_TEST

START_TEST(two_devices_train_side_by_side)
{
    setenv("POCL_DEVICES", "pthread pthread", 1);
    talweg_device *devices[2];
    single models[2];
    for (size_t i = 0; i < 2; i++) {
        OK(talweg_device_open(&devices[i], i ? "1" : "0"));
        OK(talweg_optimizer_create(&models[i].opt, devices[i], "sgd lr=0.5"));
        models[i].w = add_vector(models[i].opt, "w", 1, NULL);
        OK(talweg_allocate(models[i].opt));
        step_with(models[i], FLOATS(i ? 4 : 2));
    }
    ck_assert_ptr_ne(talweg_device_id(devices[0]), talweg_device_id(devices[1]));
    for (size_t i = 0; i < 2; i++) {
        ASSERT_ROLE_IS(models[i].w, "param", i ? -2 : -1, 0);
        talweg_optimizer_destroy(models[i].opt);
        talweg_device_close(devices[i]);
    }
}
END_TEST

/* Puts the mock's GPU beside PoCL's CPUs. */
static void see_gpu_that(const char *behaviour)
{
    setenv("OCL_ICD_VENDORS", POCL_AND_MOCK, 1);
    setenv("MOCK_GPU", behaviour, 1);
}

START_TEST(a_sound_gpu_comes_first_unless_fp64_is_asked_for)
{
    see_gpu_that("is sound");
    talweg_device *device;
    REFUSED(talweg_device_open(&device, NULL), TALWEG_DEVICE_ERROR, "clCreateContext");
    assert_opens("fp64", "");
}
END_TEST

START_TEST(host_arrays_pass_over_a_card_unless_it_is_named)
{
    see_gpu_that("has fp64");
    assert_opens("host", "");
    assert_opens("Host fp64", "");
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "fp64"), TALWEG_DEVICE_ERROR, "clCreateContext");
    setenv("TALWEG_DEVICE", "gpu", 1);
    REFUSED(talweg_device_open(&device, "host"), TALWEG_DEVICE_ERROR, "clCreateContext");
    setenv("TALWEG_DEVICE", "host", 1);
    assert_opens(NULL, "");
}
END_TEST

START_TEST(host_arrays_pass_over_a_built_in_gpu_too)
{
    see_gpu_that("is built in");
    assert_opens("host", "");
    talweg_device *device;
    REFUSED(talweg_device_open(&device, NULL), TALWEG_DEVICE_ERROR, "clCreateContext");
}
END_TEST

START_TEST(host_arrays_take_a_card_if_there_is_nothing_else)
{
    setenv("OCL_ICD_VENDORS", MOCK_ALONE, 1);
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "host"), TALWEG_DEVICE_ERROR, "clCreateContext");
}
END_TEST

static const struct {
    const char *behaviour, *words;
} broken_gpus[] = {
    {"cannot be listed", "on the platform \"Mock\", clGetDeviceIDs failed"},
    {"cannot be queried", "on the platform \"Mock\", clGetDeviceInfo failed"},
    {"is unavailable", "Mock (gpu) which is unavailable"},
    {"has no compiler", "Mock (gpu) which has no compiler"},
    {"is old", "Mock (gpu) which lacks OpenCL C 1.2"},
};

START_TEST(a_broken_gpu_is_passed_over_and_named_if_nothing_else_fits)
{
    see_gpu_that(broken_gpus[_i].behaviour);
    assert_opens(NULL, "");
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "gpu"), TALWEG_NO_DEVICE, broken_gpus[_i].words);
}
END_TEST

START_TEST(a_broken_gpu_on_its_own_is_named)
{
    see_gpu_that(broken_gpus[_i].behaviour);
    setenv("OCL_ICD_VENDORS", MOCK_ALONE, 1);
    talweg_device *device;
    ck_assert_int_ne(talweg_device_open(&device, NULL), TALWEG_OK);
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), broken_gpus[_i].words));
}
END_TEST

START_TEST(tuning_changes_only_what_it_names)
{
    talweg_device *device = test_device();
    ck_assert_int_eq(strncmp(talweg_device_tuning(device), "cpu ", 4), 0);
    OK(talweg_device_tune(device, "GPU, Width = 8 group_size=64 vectors=2"));
    OK(talweg_device_tune(device, "vectors=16"));
    const char *const tuned = "gpu width=8 group_size=64 vectors=16";
    ck_assert_str_eq(talweg_device_tuning(device), tuned);
    OK(talweg_device_tune(device, talweg_device_tuning(device)));

    REFUSED(talweg_device_tune(device, "tpu"), TALWEG_INVALID, "profiles: gpu, cpu");
    REFUSED(talweg_device_tune(device, "cpu width=12"), TALWEG_INVALID, "power of two");
    REFUSED(talweg_device_tune(device, "cpu group_size=512"), TALWEG_INVALID, "[1, 256]");
    REFUSED(talweg_device_tune(device, "lanes=4"), TALWEG_INVALID, "width, group_size, vectors");
    ck_assert_str_eq(talweg_device_tuning(device), tuned);
}
END_TEST

START_TEST(a_forced_profile_keeps_within_the_devices_group_size)
{
    setenv("POCL_MAX_WORK_GROUP_SIZE", "64", 1);
    setenv("TALWEG_PROFILE", "gpu", 1);
    ck_assert_ptr_nonnull(strstr(talweg_device_tuning(test_device()), "gpu width=4 group_size=64"));
}
END_TEST

START_TEST(a_bad_profile_names_its_variable)
{
    setenv("TALWEG_PROFILE", "fast", 1);
    talweg_device *device;
    REFUSED(talweg_device_open(&device, NULL), TALWEG_INVALID, "TALWEG_PROFILE");
    ck_assert_ptr_null(device);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *choice = add_case(suite, "choice", "pocl");
    tcase_add_checked_fixture(choice, see_only_pocl, NULL);
    tcase_add_test(choice, an_unknown_selector_lists_the_devices);
    tcase_add_test(choice, no_platform_names_the_remedy);
    tcase_add_test(choice, a_selector_is_a_kind_an_index_or_part_of_a_name);
    tcase_add_test(choice, asking_for_a_gpu_never_gives_a_cpu);
    tcase_add_test(choice, the_environment_chooses_only_when_the_caller_does_not);
    tcase_add_test(choice, devices_are_listed_in_the_order_of_their_indices);
    tcase_add_test(choice, threads_that_start_together_all_see_the_devices);
    tcase_add_test(choice, two_devices_train_side_by_side);
    tcase_add_test(choice, a_sound_gpu_comes_first_unless_fp64_is_asked_for);
    tcase_add_test(choice, host_arrays_pass_over_a_card_unless_it_is_named);
    tcase_add_test(choice, host_arrays_pass_over_a_built_in_gpu_too);
    tcase_add_test(choice, host_arrays_take_a_card_if_there_is_nothing_else);
    tcase_add_loop_test(choice, a_broken_gpu_is_passed_over_and_named_if_nothing_else_fits, 0,
                        COUNT(broken_gpus));
    tcase_add_loop_test(choice, a_broken_gpu_on_its_own_is_named, 0, COUNT(broken_gpus));

    TCase *tuning = add_case(suite, "tuning", "pocl");
    tcase_add_checked_fixture(tuning, see_only_pocl, NULL);
    tcase_add_test(tuning, tuning_changes_only_what_it_names);
    tcase_add_test(tuning, a_forced_profile_keeps_within_the_devices_group_size);
    tcase_add_test(tuning, a_bad_profile_names_its_variable);
}
