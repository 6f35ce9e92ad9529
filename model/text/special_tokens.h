#pragma once

// What a token's spelling says about it, where model files say too little or disagree.

#include <vector>

#include "model/text/vocabulary.h"

namespace diemux::text {

// Puts the vocabulary's types right, and returns the tokens that end a reply.
std::vector<Token> settle_special_tokens(Vocabulary& vocabulary);

}  // namespace diemux::text
