"""The large profile's models, of their real classes but with random weights, saved as a user's would be.

Nothing is downloaded. Each is tiny, or `full`: the size of the model that `profiles/large.yaml` names.
"""

import json
import string
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

from owd_core.pretrained import runtime

TINY = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
VIT_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}
KINDS = tuple(f"kind{number}" for number in range(1203))  # class names that are one token each
CHAT = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
QWEN_MARKS = ["im_end", "im_start", "vision_start", "vision_end", "image_pad", "video_pad"]


def save(folder: Path, *parts: Any) -> str:
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def build(model_class: Any, config: Any, dtype: torch.dtype = torch.float32) -> Any:
    torch.manual_seed(0)
    with runtime.device():  # a GPU draws billions of random numbers at once
        return model_class._from_config(config, dtype=dtype).eval()


def bert_tokenizer() -> Any:
    """Knows `KINDS` and spells other words by the letter. Its separators have BERT's ids."""
    letters = string.ascii_lowercase + string.digits
    tokens = [*letters, *(f"##{letter}" for letter in letters), *KINDS]
    for place, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}.items():
        tokens.insert(place, token)
    tokens.insert(1012, ".")
    tokens.insert(1029, "?")
    return hf.BertTokenizer(vocab={token: place for place, token in enumerate(tokens)})


def patches(folder: Path, full: bool = False) -> str:
    config = hf.Dinov2Config(image_size=518, patch_size=14, **(VIT_LARGE if full else TINY))
    return save(folder, build(hf.Dinov2Model, config), hf.BitImageProcessor())


def embedder(folder: Path, full: bool = False) -> str:
    import open_clip
    from safetensors.torch import save_file

    config = open_clip.get_model_config("ViT-SO400M-16-SigLIP2-384")
    if not full:
        config["embed_dim"] = 64
        config["vision_cfg"] |= {"timm_model_name": "test_vit", "image_size": 160}
        config["text_cfg"] |= {"vocab_size": 2048, "width": 32, "heads": 2, "layers": 1}
    save(folder, bert_tokenizer())
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}), encoding="utf-8")
    del config["custom_text"]
    torch.manual_seed(0)
    with runtime.device():
        model = open_clip.CustomTextCLIP(**config)
    state = {name: value.to("cpu", torch.bfloat16) for name, value in model.state_dict().items()}
    save_file(state, folder / "open_clip_model.safetensors")
    return str(folder)


def qwen_processor(phrases: tuple[str, ...] = ()) -> Any:
    """Spells by the byte, but for `phrases`, which are one token each."""
    vocabulary = {byte: place for place, byte in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = hf.Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_tokens([f"<|{mark}|>" for mark in QWEN_MARKS], special_tokens=True)
    tokenizer.add_tokens(list(phrases))
    images = hf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 32**2, "longest_edge": 4096**2})
    return hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=CHAT)


def qwen(processor: Any, full: bool = False) -> Any:
    """Too big to save and load again when `full`, so callers put it in the place of a tiny one."""
    text: dict[str, Any] = {"num_hidden_layers": 36, "intermediate_size": 12288, "num_key_value_heads": 8}
    vision: dict[str, Any] = {"out_hidden_size": 4096}
    if not full:
        text = {**TINY, "head_dim": 16, "num_key_value_heads": 1, "vocab_size": len(processor.tokenizer)}
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
        vision |= {"out_hidden_size": 32, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
    sections = [24, 20, 20] if full else [4, 2, 2]
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": sections}
    ids = {mark: processor.tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for mark in QWEN_MARKS}
    marks = {f"{mark.removesuffix('_pad')}_token_id": ids[mark] for mark in QWEN_MARKS[2:]}
    config = hf.Qwen3VLConfig(text_config=text, vision_config=vision, **marks)
    model = build(hf.Qwen3VLForConditionalGeneration, config, torch.bfloat16 if full else torch.float32)
    model.generation_config.eos_token_id = ids["im_end"]
    model.generation_config.pad_token_id = processor.tokenizer.pad_token_id
    return model


def captioner(folder: Path) -> str:
    processor = qwen_processor()
    return save(folder, qwen(processor), processor)


def matcher(folder: Path, full: bool = False) -> str:
    side = 384 if full else 128
    text = {"num_attention_heads": 12} if full else {**TINY, "num_hidden_layers": 3, "initializer_range": 0.2}
    vision = {"image_size": side, "initializer_range": 0.02, **({} if full else TINY)}
    model = build(hf.BlipForImageTextRetrieval, hf.BlipConfig(text_config=text, vision_config=vision))
    images = hf.BlipImageProcessor(size={"height": side, "width": side})
    return save(folder, model, hf.BlipProcessor(images, bert_tokenizer()))


def proposer(folder: Path, full: bool = False) -> str:
    side, patch = (1008, 14) if full else (64, 8)
    text = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12} if full else TINY
    vision = {"image_size": side, "patch_size": patch, **(VIT_LARGE if full else TINY)}
    config = hf.Owlv2Config(text_config=text, vision_config=vision, projection_dim=text["hidden_size"])
    model = build(hf.Owlv2ForObjectDetection, config)
    for parameter in [*model.box_head.parameters(), *model.objectness_head.parameters()]:
        torch.nn.init.normal_(parameter, std=0.02)  # or every box would be empty or the whole image
    return save(folder, model, hf.Owlv2ImageProcessor(size={"height": side, "width": side}))


def detector(folder: Path, full: bool = False) -> str:
    swin: dict[str, Any] = {"embed_dim": 192, "depths": [2, 2, 18, 2], "num_heads": [6, 12, 24, 48]}
    swin |= {"window_size": 12, "image_size": 384, "out_indices": [1, 2, 3, 4]}
    sizes: dict[str, Any] = {"num_feature_levels": 5}
    images = hf.GroundingDinoImageProcessor()
    if not full:
        swin = {"embed_dim": 16, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2, "out_indices": [1, 2]}
        sizes = {"d_model": 64, "num_queries": 12, "num_feature_levels": 3, "encoder_layers": 1}
        sizes |= {"decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
        sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
        sizes["text_config"] = hf.BertConfig(vocab_size=2048, **TINY)
        images = hf.GroundingDinoImageProcessor(size={"shortest_edge": 48, "longest_edge": 96})
    config = hf.MMGroundingDinoConfig(
        backbone_config=hf.SwinConfig(**swin), decoder_bbox_embed_share=False, decoder_cls_embed_share=False, **sizes
    )
    model = build(hf.MMGroundingDinoForObjectDetection, config)
    with torch.no_grad():
        for parameter in model.parameters():  # many start at or near zero, which would hide their layers
            parameter += 0.02 * torch.randn_like(parameter)
    return save(folder, model, hf.GroundingDinoProcessor(images, bert_tokenizer()))
