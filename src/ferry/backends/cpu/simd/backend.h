// This folder is compiled once for each instruction set, and each build keeps its own copy of every
// symbol, inline variables included (cmake/cpu.cmake). So state belongs outside it, and nothing
// here may run before `main`.
#pragma once

#include <ferry/backends/cpu/host.h>

namespace ferry::cpu {

/// Each family of entries is defined in the file of its name.
class CpuBackend final : public HostBackend {
 public:
  std::string description() const override;

  void map(const Map& call) override;
  void uniform(std::uint64_t key, const Array& out) override;

  void gemm(const Gemm& call) override;

  void reduce(Reduction kind, const Array& in, const Array& out) override;
  void prefix_sum(const Array& in, const Array& out) override;
  void softmax(Softmax kind, const Array& in, const Array& out) override;
  void normalize(const Normalization& call) override;

  void gather(const Array& source, const Array& ids, const Array& out) override;
  void scatter_add(const Array& target, const Array& ids, const Array& values) override;
  void top_k(const Array& in, const Array& values, const Array& positions) override;

  void scan_forward(const Scan& scan) override;
  void scan_backward(const Scan& scan, const ScanGradients& gradients) override;

  bool takes_lone_steps() const override { return true; }
  void lone_step(const LoneStep& step) override;
};

}  // namespace ferry::cpu
