# cmake -S examples/cpp_host -B build/cpp_host && cmake --build build/cpp_host && build/cpp_host/cpp_host
cmake_minimum_required(VERSION 3.19)
project(cpp_host CXX)

# Python is needed only for this step. Its output can be checked in instead.
find_package(Python REQUIRED)
set(source "${CMAKE_CURRENT_SOURCE_DIR}/row_kernels.py")
set(exported "${CMAKE_CURRENT_BINARY_DIR}/exported")
execute_process(
  COMMAND "${Python_EXECUTABLE}" -B -P -m numba_ext export "${source}:row_norms" -o "${exported}"
  COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")

add_subdirectory("${exported}" kernels)
add_executable(cpp_host main.cpp)
target_link_libraries(cpp_host PRIVATE kernels)
