talweg_test(fit SOURCES fit.c LIBRARIES talweg_objects)
talweg_test(fit-refusals SOURCES refusals.c ONCE)
