// Pictures, as SVG documents.
#pragma once

#include <ferry/models/run_folder.h>

#include <span>

namespace ferry::models {

struct Seq2Seq;
struct Translation;

/// The training and validation loss by step.
std::string loss_plot(std::span<const Report> reports);

/// A heat map of the source words that each word of the best translation attended to. The search
/// must have kept its attention.
std::string attention_plot(const Seq2Seq& model, const Translation& translation);

}  // namespace ferry::models
