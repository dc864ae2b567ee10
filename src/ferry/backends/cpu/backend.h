#pragma once

#include <ferry/core/backend.h>

namespace ferry::cpu {

/// Each family of entries is defined in the file of its name.
class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(/*is_host=*/true) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override;

  MemoryBlock allocate(std::size_t bytes) override;
  void release(MemoryBlock block) noexcept override;
  void upload(const void* from, const Array& to) override;
  void download(const Array& from, void* to) override;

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
};

}  // namespace ferry::cpu
