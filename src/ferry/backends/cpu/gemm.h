#pragma once

#include <ferry/backends/cpu/panels.h>

namespace ferry::cpu {

/// c = a b, plus `bias` in every row or plus the old c. Each element is summed in the same order
/// whatever the number of rows or threads, so a sentence gives the same bits in any batch.
template <class T>
void multiply(const Matrix<T>& a, const Panels<T>& b, const Matrix<T>& c, const T* bias,
              bool accumulate);

}  // namespace ferry::cpu
