// The hardware's limit: float32 multiply-adds on registers alone.
#pragma once

namespace ferry::bench {

void multiply_add_on_all_threads();
double flops_of_multiply_add();

}  // namespace ferry::bench
