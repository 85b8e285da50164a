talweg_needs("the trainer's tests" talweg-train)

add_library(train_fixture STATIC fixture.c)
target_compile_definitions(train_fixture PRIVATE TALWEG_TRAIN="$<TARGET_FILE:talweg-train>")
target_link_libraries(train_fixture PUBLIC test_support example_train)
add_dependencies(train_fixture talweg-train)

talweg_test(clblast SOURCES clblast.c LIBRARIES Talweg::CLBlast ONCE)
talweg_test(train-data SOURCES data.c LIBRARIES train_fixture ONCE)
talweg_test(train-model SOURCES model.c LIBRARIES train_fixture ONCE)
talweg_test(train-command SOURCES command.c LIBRARIES train_fixture ONCE)
target_compile_definitions(test-train-command PRIVATE UNLISTED_CARD="$<TARGET_FILE:unlisted_card>")
add_dependencies(test-train-command unlisted_card)
talweg_test(train-resume SOURCES resume.c LIBRARIES train_fixture ONCE SLOW LARGE)
talweg_test(train-backward SOURCES backward.c LIBRARIES train_fixture ONCE SLOW LARGE)
talweg_test(train-accuracy SOURCES accuracy.c LIBRARIES train_fixture ONCE LARGE)
# The first product compiles for seconds, and the others then find it in the kernel cache.
set_tests_properties(train-model train-command train-resume train-backward train-accuracy
                     PROPERTIES DEPENDS clblast)
