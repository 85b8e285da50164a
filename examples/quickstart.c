/* Fits the line y = a x + b to four points with Adam. */
#include <stdio.h>
#include <stdlib.h>
#include <talweg/talweg.h>

static void check(talweg_status status)
{
    if (status != TALWEG_OK) {
        fprintf(stderr, "%s\n", talweg_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    talweg_device *device;
    talweg_optimizer *opt;
    talweg_tensor *line;
    check(talweg_device_open(&device, NULL));
    check(talweg_optimizer_create(&opt, device, "adam lr=0.1"));
    check(talweg_add_tensor(&line, opt, "line", 1, (size_t[]){2}, NULL));
    check(talweg_allocate(opt));

    const float x[] = {0, 1, 2, 3}, y[] = {-2, 1, 4, 7};
    float w[2] = {0};
    for (int step = 0; step < 500; step++) {
        float grad[2] = {0}; /* a real model writes this on the device, through a view */
        for (int i = 0; i < 4; i++) {
            const float error = w[0] * x[i] + w[1] - y[i];
            grad[0] += error * x[i];
            grad[1] += error;
        }
        check(talweg_write(line, "grad", grad, 2));
        check(talweg_step(opt));
        check(talweg_read(line, "param", w, 2));
    }
    check(talweg_wait(opt));
    printf("a = %.3f, b = %.3f\n", w[0], w[1]);
    talweg_optimizer_destroy(opt);
    talweg_device_close(device);
}
