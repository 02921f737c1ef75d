// NVRTC has no standard headers. Taking these from libcu++ keeps the two in agreement.
#pragma once
#include <cuda/std/climits>
