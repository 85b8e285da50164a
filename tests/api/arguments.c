/* NULL, wherever a pointer goes. */
#include "parts.h"

#define NEEDS(argument, call) REFUSED(call, TALWEG_INVALID, argument " is NULL")

START_TEST(device_calls_name_a_null_argument)
{
    talweg_device *device;
    NEEDS("out", talweg_device_count(NULL));
    NEEDS("out", talweg_device_describe(NULL, 9, 0));
    NEEDS("out", talweg_device_open(NULL, NULL));
    NEEDS("out", talweg_device_from_queue(NULL, talweg_device_queue(test_device())));
    NEEDS("queue", talweg_device_from_queue(&device, NULL));
    NEEDS("device", talweg_device_tune(NULL, "cpu"));
    NEEDS("tuning", talweg_device_tune(test_device(), NULL));
    NEEDS("device", talweg_tune_clblast(NULL));
    NEEDS("device", talweg_register_rule(NULL, talweg_rule_at(NULL, 0)));
    NEEDS("rule", talweg_register_rule(test_device(), NULL));
    NEEDS("name", talweg_register_rule(test_device(), &(talweg_rule){.source = ""}));
    NEEDS("source", talweg_register_rule(test_device(), &(talweg_rule){.name = "mine"}));
}
END_TEST

START_TEST(optimizer_calls_name_a_null_argument)
{
    talweg_optimizer *opt = new_optimizer("sgd"), *other;
    talweg_tensor *tensor;
    talweg_stats stats;
    talweg_view view;
    const char *text;
    uint64_t bytes;
    double value;
    NEEDS("out", talweg_optimizer_create(NULL, test_device(), "sgd"));
    NEEDS("device", talweg_optimizer_create(&other, NULL, "sgd"));
    NEEDS("spec", talweg_optimizer_create(&other, test_device(), NULL));
    NEEDS("opt", talweg_add_group(NULL, "g", ""));
    NEEDS("name", talweg_add_group(opt, NULL, ""));
    NEEDS("opt", talweg_add_tensor(&tensor, NULL, "w", 0, NULL, NULL));
    NEEDS("name", talweg_add_tensor(&tensor, opt, NULL, 0, NULL, NULL));
    NEEDS("shape", talweg_add_tensor(&tensor, opt, "w", 1, NULL, NULL));
    NEEDS("out", talweg_find_tensor(NULL, opt, "w"));
    NEEDS("opt", talweg_find_tensor(&tensor, NULL, "w"));
    NEEDS("name", talweg_find_tensor(&tensor, opt, NULL));
    NEEDS("out", talweg_memory(NULL, opt, NULL));
    NEEDS("opt", talweg_memory(&bytes, NULL, NULL));
    NEEDS("opt", talweg_allocate(NULL));
    NEEDS("opt", talweg_set(NULL, NULL, "lr", 1));
    NEEDS("key", talweg_set(opt, NULL, NULL, 1));
    NEEDS("out", talweg_get(NULL, opt, NULL, "lr"));
    NEEDS("opt", talweg_get(&value, NULL, NULL, "lr"));
    NEEDS("key", talweg_get(&value, opt, NULL, NULL));
    NEEDS("opt", talweg_configure(NULL, NULL, ""));
    NEEDS("options", talweg_configure(opt, NULL, NULL));
    NEEDS("out", talweg_get_spec(NULL, opt, NULL));
    NEEDS("opt", talweg_get_spec(&text, NULL, NULL));
    NEEDS("opt", talweg_step(NULL));
    NEEDS("opt", talweg_step_begin(NULL));
    NEEDS("tensor", talweg_step_tensor(NULL));
    NEEDS("opt", talweg_step_end(NULL));
    NEEDS("opt", talweg_step_pause(NULL));
    NEEDS("opt", talweg_step_resume(NULL));
    NEEDS("opt", talweg_set_grad_scale(NULL, 1));
    NEEDS("out", talweg_can_skip_rows(NULL, opt, NULL));
    NEEDS("opt", talweg_can_skip_rows(&(bool){0}, NULL, NULL));
    NEEDS("opt", talweg_step_after(NULL, 0, NULL, NULL));
    NEEDS("wait_list", talweg_step_after(opt, 1, NULL, NULL));
    NEEDS("opt", talweg_wait(NULL));
    NEEDS("opt", talweg_zero_grad(NULL));
    NEEDS("opt", talweg_swap_in_average(NULL));
    NEEDS("opt", talweg_swap_out_average(NULL));
    NEEDS("opt", talweg_ascend(NULL, 1));
    NEEDS("opt", talweg_stats_request(NULL));
    NEEDS("out", talweg_stats_read(NULL, opt, NULL));
    NEEDS("opt", talweg_stats_read(&stats, NULL, NULL));
    NEEDS("out", talweg_get_loss_scale_view(NULL, opt));
    NEEDS("opt", talweg_get_loss_scale_view(&view, NULL));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(tensor_calls_name_a_null_argument)
{
    single model = new_single("sgd", NULL, 1);
    talweg_view view;
    uint64_t steps;
    size_t size;
    float value = 0;
    NEEDS("tensor", talweg_write(NULL, "param", &value, 1));
    NEEDS("role", talweg_write(model.w, NULL, &value, 1));
    NEEDS("values", talweg_write(model.w, "param", NULL, 1));
    NEEDS("tensor", talweg_read(NULL, "param", &value, 1));
    NEEDS("role", talweg_read(model.w, NULL, &value, 1));
    NEEDS("values", talweg_read(model.w, "param", NULL, 1));
    NEEDS("out", talweg_get_steps(NULL, model.w));
    NEEDS("tensor", talweg_get_steps(&steps, NULL));
    NEEDS("tensor", talweg_set_steps(NULL, 1));
    NEEDS("tensor", talweg_freeze(NULL, true));
    NEEDS("tensor", talweg_sit_out(NULL));
    NEEDS("name", talweg_add_buffer(NULL, model.opt, NULL, 0, NULL, NULL));
    NEEDS("role", talweg_free_role(model.opt, NULL, NULL));
    NEEDS("opt", talweg_release_views(NULL));
    NEEDS("rows.buffer", talweg_select_rows_on_device(&model.w, 1, (talweg_view){0}, 1, NULL));
    NEEDS("out", talweg_role_size(NULL, model.w, "param"));
    NEEDS("tensor", talweg_role_size(&size, NULL, "param"));
    NEEDS("role", talweg_role_size(&size, model.w, NULL));
    NEEDS("out", talweg_get_view(NULL, model.w, "param"));
    NEEDS("tensor", talweg_get_view(&view, NULL, "param"));
    NEEDS("role", talweg_get_view(&view, model.w, NULL));
    NEEDS("tensor", talweg_bind(NULL, "param", NULL, 0));
    NEEDS("role", talweg_bind(model.w, NULL, NULL, 0));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(calls_without_a_status_take_null_for_nothing)
{
    talweg_option option;
    talweg_device_close(NULL);
    talweg_optimizer_destroy(NULL);
    ck_assert_str_eq(talweg_last_error(), "");
    ck_assert_str_eq(talweg_device_name(NULL), "");
    ck_assert_str_eq(talweg_device_tuning(NULL), "");
    ck_assert_str_eq(talweg_tensor_name(NULL), "");
    ck_assert_str_eq(talweg_tensor_group(NULL), "");
    ck_assert(!talweg_device_queue(NULL) && !talweg_device_context(NULL));
    ck_assert(!talweg_device_id(NULL) && !talweg_group_at(NULL, 0) && !talweg_tensor_at(NULL, 0));
    ck_assert(!talweg_tensor_rank(NULL) && !talweg_tensor_shape(NULL) && !talweg_role_at(NULL, 0));
    ck_assert(!talweg_is_frozen(NULL) && !talweg_stats_ready(NULL));
    ck_assert(!talweg_option_at(&option, NULL, 0));
    ck_assert(!talweg_option_at(NULL, talweg_rule_at(NULL, 0), 0));
}
END_TEST

void add_argument_tests(Suite *suite)
{
    TCase *arguments = add_case(suite, "arguments", "");
    tcase_add_test(arguments, device_calls_name_a_null_argument);
    tcase_add_test(arguments, optimizer_calls_name_a_null_argument);
    tcase_add_test(arguments, tensor_calls_name_a_null_argument);
    tcase_add_test(arguments, calls_without_a_status_take_null_for_nothing);
}
