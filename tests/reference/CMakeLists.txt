add_library(plain_reference STATIC rules.c soap.c tensor.c)
target_include_directories(plain_reference PUBLIC ..)
target_link_libraries(plain_reference PUBLIC Talweg::talweg m)
