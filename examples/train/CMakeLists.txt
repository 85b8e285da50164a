talweg_needs(talweg-train Talweg::CLBlast)

# Everything but main is a library, so that the tests can look inside a run.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(example_train STATIC ${sources})
talweg_embed(example_train train_kernels source_ ${CMAKE_CURRENT_SOURCE_DIR}
             ${CMAKE_CURRENT_SOURCE_DIR}/train.cl)
target_link_libraries(example_train PUBLIC example_common Talweg::CLBlast Talweg::Jansson)
if(TARGET Talweg::mpi)
  target_link_libraries(example_train PRIVATE Talweg::mpi)
  target_compile_definitions(example_train PRIVATE WITH_MPI)
endif()

add_executable(talweg-train main.c)
target_link_libraries(talweg-train PRIVATE example_train)
