# The OpenCL loader and the drivers that the tests run on.

# ctest puts the loader that was linked first in the search for libraries. Otherwise the system may
# find the CUDA toolkit's, which has no layers.
set(loader ${CMAKE_CURRENT_BINARY_DIR}/loader)
file(MAKE_DIRECTORY ${loader})
file(REAL_PATH ${OpenCL_LIBRARY} linked)
file(CREATE_LINK ${linked} ${loader}/libOpenCL.so.1 SYMBOLIC)
file(CONFIGURE OUTPUT ${loader}/use.cmake @ONLY CONTENT [[
string(JOIN : path "@loader@" $ENV{LD_LIBRARY_PATH})
set(ENV{LD_LIBRARY_PATH} "${path}")
]])
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${loader}/use.cmake)

# The tests that watch or fail OpenCL calls do so from a layer.
set(loader_lacks_layers OFF)
file(STRINGS ${linked} reads_variable REGEX "^OPENCL_LAYERS$")
if(NOT reads_variable)
  set(loader_lacks_layers ON)
  message(WARNING "${linked} has no layers, so the tests that need one are disabled. They run with "
                  "ocl-icd 2.3 or later.")
endif()

# Folders for OCL_ICD_VENDORS, since not every loader takes a file there. pocl/ has PoCL, mock/ the
# mock GPU of tests/device, and the folder above them both.
set(TALWEG_POCL_ICD /etc/OpenCL/vendors/pocl.icd CACHE FILEPATH "The PoCL of the tests that need one")
set(vendors ${CMAKE_CURRENT_BINARY_DIR}/vendors/)
if(EXISTS ${TALWEG_POCL_ICD})
  configure_file(${TALWEG_POCL_ICD} ${vendors}pocl.icd COPYONLY)
  configure_file(${TALWEG_POCL_ICD} ${vendors}pocl/pocl.icd COPYONLY)
endif()
