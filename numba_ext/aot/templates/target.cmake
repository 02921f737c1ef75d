
add_library($target STATIC "$name.c")
target_compile_features($target PRIVATE c_std_99)
target_include_directories($target PUBLIC "$${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries($target PUBLIC CUDA::cuda_driver)
set_target_properties($target PROPERTIES POSITION_INDEPENDENT_CODE ON)
