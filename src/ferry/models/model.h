// Either bundled model, and its file. docs/files.md has the format.
#pragma once

#include <ferry/models/char_rnn.h>
#include <ferry/models/seq2seq.h>

#include <map>
#include <variant>

namespace ferry::models {

using Model = std::variant<CharRnn, Seq2Seq>;

/// The names in model files and on the command line.
const std::map<std::string, Cell>& cell_names();
const std::map<std::string, nn::Score>& attention_names();
const std::map<std::string, Decoder>& decoder_names();
const std::map<std::string, Tie>& tie_names();

/// Everything that inference needs.
Archive to_archive(const CharRnn& model);
Archive to_archive(const Seq2Seq& model);
Archive to_archive(const Model& model);

/// The model in evaluation mode. Nothing is allocated on the word of the archive's description: its
/// tensors are checked against it.
Model from_archive(Archive archive);

void save_model(const std::filesystem::path& path, const auto& model) {
  write_safetensors(path, to_archive(model));
}

/// From a model file, a checkpoint or a training folder, onto the CPU.
Model load_model(const std::filesystem::path& path);
/// The same, refusing a model of the other kind.
CharRnn load_char_rnn(const std::filesystem::path& path);
Seq2Seq load_seq2seq(const std::filesystem::path& path);

/// A JSON object with the model's kind, configuration and sizes.
std::string describe(const Model& model);

/// Dropout would make a model's answers random, so inference refuses one that is still training.
void check_not_training(std::string_view op, const auto& model) {
  traverse(model, [op](const std::same_as<nn::Dropout> auto& dropout, const Path&) -> void {
    if (dropout.mode.training && dropout.p > 0) {
      fail(op, ": the model is in training mode, with dropout; call eval() on it first");
    }
  });
}

}  // namespace ferry::models
