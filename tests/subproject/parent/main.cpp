#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <talweg/talweg.hpp>

#if defined(NDEBUG) || defined(__OPTIMIZE__) || !defined(__FAST_MATH__)
#error "Talweg has changed this project's flags"
#endif

static void fit_a_line(talweg_device *device)
{
    talweg::optimizer opt(device, "adam lr=0.1");
    const talweg::tensor line = opt.add_tensor("line", {2});
    opt.allocate();
    std::vector<float> w(2);
    for (int step = 0; step < 500; step++) {
        std::vector<float> grad(2);
        for (const float x : {0.F, 1.F, 2.F, 3.F}) {
            const float error = w[0] * x + w[1] - (3 * x - 2);
            grad[0] += error * x;
            grad[1] += error;
        }
        line.write("grad", grad);
        opt.step();
        w = line.read("param");
    }
    opt.wait();
    std::printf("a = %.3f, b = %.3f\n", w[0], w[1]);
}

/* Fast math lets a compiler drop each test for NaN and infinity. */
static void refuse_what_is_not_finite(talweg_device *device)
{
    talweg::optimizer opt(device, "sgd param_dtype=f16");
    const talweg::tensor w = opt.add_tensor("w", {1});
    opt.allocate();
    const float infinite_as_a_half = 65520;
    assert(talweg_write(w, "param", &infinite_as_a_half, 1) == TALWEG_INVALID);
    assert(talweg_set(opt, nullptr, "lr", std::strtod("nan", nullptr)) == TALWEG_INVALID);
}

/* It also has the processor flush denormal floats, which the smallest halves must not depend on. */
static void keep_the_smallest_halves(talweg_device *device)
{
    std::vector<float> halves;
    for (float multiple = 1; multiple <= 1024; multiple++)
        halves.push_back(std::ldexp(multiple, -24));
    talweg::optimizer opt(device, "sgd param_dtype=f16");
    const talweg::tensor w = opt.add_tensor("w", {halves.size()});
    opt.allocate();
    w.write("param", halves);
    assert(w.read("param") == halves);
}

int main()
{
    const talweg::device device = talweg::device::open();
    fit_a_line(device);
    refuse_what_is_not_finite(device);
    keep_the_smallest_halves(device);
    assert(talweg_tune_clblast(device) == TALWEG_INVALID);
    assert(std::strstr(talweg_last_error(), "built without CLBlast"));
}
