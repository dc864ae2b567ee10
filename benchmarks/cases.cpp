// ferry-cases: Google Benchmark cases for products, each public op, recurrent layers and small
// models. A name says all about its case, and peers/cases.py builds PyTorch's twin from it.
#include <benchmark/benchmark.h>
#include <ferry/ferry.h>
#include <ferry/models/seq2seq.h>

#include <CLI/CLI.hpp>

#include "guarded_main.h"
#include "peak.h"

namespace {

using namespace ferry;
using Step = std::function<void()>;

constexpr int warm_up_steps = 3;
constexpr Index sequence_steps = 20;
constexpr std::pair<const char*, Cell> cells[] = {
    {"lstm", Cell::lstm}, {"gru", Cell::gru}, {"rnn", Cell::rnn}};

/// `make` builds the case when its turn comes. With `flops` for one step, the rate is shown too.
void add(const std::string& name, const std::function<Step()>& make, double flops = 0) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [=](benchmark::State& state) {
                                 manual_seed(1);
                                 const Step step = make();
                                 for (int i = 0; i < warm_up_steps; ++i) step();
                                 for ([[maybe_unused]] auto iteration : state) step();
                                 if (flops > 0)
                                   state.counters["flops"] = {
                                       flops, benchmark::Counter::kIsIterationInvariantRate};
                               })
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

/// Forward, backward, clipping and Adam.
template <class Model>
Step training(Model built, const std::type_identity_t<std::function<Tensor(const Model&)>>& loss) {
  const auto model = std::make_shared<Model>(std::move(built));
  const auto adam = std::make_shared<nn::Adam>(*model, nn::AdamOptions{.clip_norm = 5});
  return [=] {
    loss(*model).backward();
    adam->step();
  };
}

struct Inputs {
  Inputs(Index rows, Index columns)
      : x(randn({rows, columns})),
        y(randn({rows, columns})),
        positive(rand({rows, columns})),
        row(randn({columns})),
        mask(y > 0),
        rows(randint({rows}, 0, rows)),
        classes(randint({rows}, 0, columns)),
        columns(randint({rows, columns}, 0, columns)),
        batch(reshape(x, {rows / 4, 4, columns})),
        lengths{rows / 4, rows / 8, rows / 4, 1},
        sequences(unpad_sequences(batch, lengths)) {}

  Tensor x, y, positive, row, mask, rows, classes, columns, batch;
  Lengths lengths;
  std::vector<Tensor> sequences;
};

// clang-format off
#define OP(name, ...) {name, []([[maybe_unused]] const Inputs& in) -> Tensor { return __VA_ARGS__; }}
const std::pair<const char*, Tensor (*)(const Inputs&)> ops[] = {
    OP("add", in.x + in.y), OP("add-row", in.x + in.row), OP("subtract", in.x - in.y),
    OP("multiply", in.x * in.y), OP("scale", in.x * 2), OP("divide", in.x / in.y), OP("negate", -in.x),
    OP("pow", pow(in.positive, 1.7)), OP("maximum", maximum(in.x, in.y)), OP("minimum", minimum(in.x, in.y)),
    OP("clamp", clamp(in.x, -1, 1)), OP("abs", abs(in.x)), OP("sign", sign(in.x)), OP("floor", floor(in.x)),
    OP("square", square(in.x)), OP("sqrt", sqrt(in.positive)), OP("rsqrt", rsqrt(in.positive)),
    OP("exp", exp(in.x)), OP("log", log(in.positive)), OP("log1p", log1p(in.positive)), OP("sin", sin(in.x)),
    OP("cos", cos(in.x)), OP("tanh", tanh(in.x)), OP("sigmoid", sigmoid(in.x)), OP("relu", relu(in.x)),
    OP("leaky_relu", leaky_relu(in.x)), OP("softplus", softplus(in.x)), OP("silu", silu(in.x)),
    OP("gelu", gelu(in.x)), OP("less", in.x < in.y), OP("equal", in.x == in.y), OP("isfinite", isfinite(in.x)),
    OP("isnan", isnan(in.x)), OP("and", in.mask & in.mask), OP("not", !in.mask),
    OP("where", where(in.mask, in.x, in.y)), OP("masked_fill", masked_fill(in.x, in.mask, 0)),
    OP("cast", cast(in.x, DType::float64)), OP("clone", clone(in.x)),
    OP("sum", sum(in.x)), OP("sum-rows", sum(in.x, 1)), OP("sum-columns", sum(in.x, 0)), OP("mean", mean(in.x, 1)),
    OP("variance", variance(in.x, 1)), OP("norm", norm(in.x, 1)), OP("max", max(in.x, 1)), OP("min", min(in.x, 0)),
    OP("any", any(in.mask, 1)), OP("all", all(in.mask, 1)), OP("cumsum", cumsum(in.x, 1)),
    OP("argmax", argmax(in.x)), OP("argmin", argmin(in.x)), OP("top_k", top_k(in.x, 5).values),
    OP("sort", top_k(in.x, in.x.size(1)).values),
    OP("softmax", softmax(in.x)), OP("softmax-columns", softmax(in.x, 0)), OP("log_softmax", log_softmax(in.x)),
    OP("logsumexp", logsumexp(in.x)), OP("layer_norm", layer_norm(in.x, in.row, in.row)),
    OP("cross_entropy", cross_entropy(in.x, in.classes)), OP("nll_loss", nll_loss(in.x, in.classes)),
    OP("mse_loss", mse_loss(in.x, in.y)), OP("binary_cross_entropy", binary_cross_entropy(in.positive, in.positive)),
    OP("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits(in.x, in.positive)),
    OP("matmul", matmul(in.x, transpose(in.y))), OP("matmul-vector", matmul(in.x, in.row)),
    OP("matmul-batched", matmul(reshape(in.x, {-1, 4, in.x.size(1)}), reshape(in.y, {-1, in.x.size(1), 4}))),
    OP("reshape", reshape(in.x, {-1})), OP("slice", slice(in.x, 1, 1, 5)), OP("transpose", contiguous(transpose(in.x))),
    OP("flip", flip(in.x, 1)), OP("cat", cat({in.x, in.y}, 1)), OP("stack", stack({in.x, in.y})),
    OP("chunk", chunk(in.x, 4, 1).back()), OP("unbind", unbind(in.x).back()),
    OP("lookup", lookup(in.x, in.rows)), OP("index_select", index_select(in.x, 1, in.classes)),
    OP("index_add", index_add(in.x, 0, in.rows, in.y)), OP("gather", gather(in.x, 1, in.columns)),
    OP("scatter_add", scatter_add(in.x, 1, in.columns, in.y)), OP("one_hot", one_hot(in.classes, in.x.size(1))),
    OP("zeros", zeros_like(in.x)), OP("arange", arange(in.x.count())), OP("eye", eye(in.x.size(1))),
    OP("rand", rand(in.x.shape())), OP("randn", randn(in.x.shape())), OP("randint", randint(in.x.shape(), 0, 100)),
    OP("dropout", dropout(in.x, 0.3)), OP("sample", sample(in.x)),
    OP("causal_mask", causal_mask(in.x.size(1), in.x.size(1))),
    OP("floor_divide", floor_divide(in.columns, 7)), OP("remainder", in.columns % 7), OP("or", in.mask | in.mask),
    OP("randperm", randperm(in.x.count())), OP("accuracy", accuracy(in.x, in.classes)),
    OP("pad_sequences", pad_sequences(in.sequences).values), OP("padding_mask", padding_mask(in.lengths, in.x.count())),
    OP("fill_padding", fill_padding(in.batch, in.lengths, 0)), OP("last_step", last_step(in.batch, in.lengths)),
    OP("mean_over_time", mean_over_time(in.batch, in.lengths)), OP("max_over_time", max_over_time(in.batch, in.lengths)),
};
#undef OP
// clang-format on

void add_ops() {
  for (const auto& op : ops) {
    for (const Shape& size : {Shape{8, 32}, Shape{1000, 1000}}) {
      add(text_of("op/", op.first, '/', size[0], '/', size[1]),
          [=] { return [=, inputs = Inputs(size[0], size[1])] { op.second(inputs); }; });
    }
  }
}

void add_products() {
  const Shape sizes[] = {{1, 512, 128},   {5, 1024, 256}, {32, 1024, 256},
                         {50, 2048, 512}, {333, 77, 301}, {1024, 1024, 1024}};
  for (const Shape& size : sizes) {
    const auto make = [=] {
      return
          [x = randn({size[0], size[2]}), layer = std::make_shared<nn::Linear>(size[2], size[1])] {
            const NoGrad no_grad;
            (*layer)(x);
          };
    };
    add(text_of("linear/", size[0], '/', size[1], '/', size[2]), make, 2.0 * size.count());
  }
}

void add_recurrent_layers() {
  for (const auto& cell : cells) {
    for (const Index hidden : {32, 75, 300, 1024}) {
      for (const Index batch : {1, 13, 256}) {
        add(text_of("recurrent/", cell.first, '/', hidden, '/', batch), [=] {
          return training(nn::Recurrent(cell.second, hidden, hidden),
                          [x = randn({sequence_steps, batch, hidden})](const auto& layer) {
                            return mean(layer(x).output);
                          });
        });
      }
    }
  }
}

Step seq2seq(const models::Seq2SeqConfig& config, Index batch) {
  constexpr models::Id words = 1000;
  auto vocabulary = models::Vocabulary::marks();
  while (vocabulary.size() < words) vocabulary.add(text_of(vocabulary.size()));
  std::vector<models::Ids> sentences;
  sentences.reserve(batch);
  for (Index i = 0; i < batch; ++i) {
    sentences.push_back(
        randint({sequence_steps - i % 5}, models::mark_count, words).to_vector<models::Id>());
  }
  return training(models::Seq2Seq(config, vocabulary, vocabulary),
                  [pairs = models::PairBatch::of(sentences, sentences)](const auto& model) {
                    return cross_entropy(model(pairs), pairs.targets);
                  });
}

void add_seq2seq() {
  const std::pair<const char*, nn::Score> scores[] = {
      {"dot", nn::Score::dot}, {"general", nn::Score::general}, {"additive", nn::Score::additive}};
  for (const auto& cell : cells) {
    for (const auto& score : scores) {
      for (const Shape& size : {Shape{38, 3}, Shape{300, 41}}) {
        add(text_of("seq2seq/", cell.first, '/', score.first, '/', size[0], '/', size[1]), [=] {
          return seq2seq(
              {.cell = cell.second, .embed = size[0], .hidden = size[0], .attention = score.second},
              size[1]);
        });
      }
    }
  }
}

struct TransformerBlock : nn::Module<TransformerBlock> {
  explicit TransformerBlock(Index width)
      : attention(width, 4),
        first(width),
        second(width),
        up(width, 4 * width),
        down(4 * width, width) {}

  Tensor forward(const Tensor& x) const {
    const Tensor mixed = x + attention(first(x), {.causal = true}).output;
    return mixed + down(gelu(up(second(mixed))));
  }

  nn::MultiHeadAttention attention;
  nn::LayerNorm first, second;
  nn::Linear up, down;
  FERRY_MEMBERS(attention, first, second, up, down);
};

void add_transformers() {
  for (const Shape& size : {Shape{16, 4, 32}, Shape{128, 16, 256}}) {
    add(text_of("transformer/", size[0], '/', size[1], '/', size[2]), [=] {
      return training(TransformerBlock(size[2]),
                      [x = randn(size)](const auto& block) { return mean(block(x)); });
    });
  }
}

int run(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  int thread_count = threads();
  CLI::App app("Times single ops and layers. It also takes Google Benchmark's flags.");
  app.add_option("--threads", thread_count)->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  set_threads(thread_count);

  add("peak", [] { return bench::multiply_add_on_all_threads; }, bench::flops_of_multiply_add());
  add_products();
  add_ops();
  add_recurrent_layers();
  add_seq2seq();
  add_transformers();
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

}  // namespace

int main(int argc, char** argv) { return bench::guarded_main(run, argc, argv); }
