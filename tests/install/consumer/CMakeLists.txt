# A user's project, which install.sh copies out of the checkout with its programs.
cmake_minimum_required(VERSION 3.20)
project(Consumer C)

find_package(Talweg 0.3 REQUIRED)
add_executable(cmake-shared quickstart.c)
target_link_libraries(cmake-shared Talweg::talweg)

find_package(Talweg REQUIRED COMPONENTS static)
add_executable(cmake-static quickstart.c)
target_link_libraries(cmake-static Talweg::talweg_static)

find_package(Talweg OPTIONAL_COMPONENTS mpi)
if(Talweg_mpi_FOUND)
  add_executable(cmake-mpi sharded.c)
  target_link_libraries(cmake-mpi Talweg::mpi)
endif()
