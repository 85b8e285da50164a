talweg_test(fit SOURCES fit.c LIBRARIES talweg_objects)
target_link_options(test-fit PRIVATE LINKER:--wrap=tw_kernel_launch)
talweg_test(fit-refusals SOURCES refusals.c ONCE)
