add_executable(talweg-logistic main.c model.c)
talweg_embed(talweg-logistic logistic_kernels source_ ${CMAKE_CURRENT_SOURCE_DIR}
             ${CMAKE_CURRENT_SOURCE_DIR}/logistic.cl)
target_link_libraries(talweg-logistic PRIVATE example_common)
