//! How the architectures differ. Each is BERT with other names, and a few other choices.

pub(super) struct Architecture {
    /// `model_type` in the config.
    pub model_type: &'static str,
    /// What the names of its classes start with.
    pub classes: &'static [&'static str],
    /// What the names of the encoder's weights start with, in a model that has a head.
    pub prefix: &'static str,
    pub default_vocabulary: usize,
    pub has_token_types: bool,
    pub positions: Positions,
    pub layer: LayerNames,
    pub sequence_head: SequenceHead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Positions {
    FromZero,
    /// Tokens are counted from one more than the id of the padding token, which itself is not counted.
    AfterPadding,
    /// As `AfterPadding`. Attention also adds a learnt bias for the distance between two tokens.
    WithDistances,
}

/// The names of the weights in one layer.
pub(super) struct LayerNames {
    /// What comes before the layer's number.
    pub list: &'static str,
    pub query_key_value: [&'static str; 3],
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub intermediate: &'static str,
    pub output: &'static str,
    pub output_norm: &'static str,
}

/// Two dense layers on the first token, with an ONNX operator between them.
pub(super) struct SequenceHead {
    pub hidden: &'static str,
    pub activation: &'static str,
    pub output: &'static str,
}

const BERT: Architecture = Architecture {
    model_type: "bert",
    classes: &["Bert"],
    prefix: "bert.",
    default_vocabulary: 30522,
    has_token_types: true,
    positions: Positions::FromZero,
    layer: LayerNames {
        list: "encoder.layer",
        query_key_value: ["attention.self.query", "attention.self.key", "attention.self.value"],
        attention_output: "attention.output.dense",
        attention_norm: "attention.output.LayerNorm",
        intermediate: "intermediate.dense",
        output: "output.dense",
        output_norm: "output.LayerNorm",
    },
    sequence_head: SequenceHead { hidden: "pooler.dense", activation: "Tanh", output: "classifier" },
};

pub(super) const DISTILBERT: Architecture = Architecture {
    model_type: "distilbert",
    classes: &["DistilBert"],
    prefix: "distilbert.",
    has_token_types: false,
    layer: LayerNames {
        list: "transformer.layer",
        query_key_value: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
        attention_output: "attention.out_lin",
        attention_norm: "sa_layer_norm",
        intermediate: "ffn.lin1",
        output: "ffn.lin2",
        output_norm: "output_layer_norm",
    },
    sequence_head: SequenceHead { hidden: "pre_classifier", activation: "Relu", output: "classifier" },
    ..BERT
};

const ROBERTA: Architecture = Architecture {
    model_type: "roberta",
    classes: &["Roberta", "XLMRoberta"],
    prefix: "roberta.",
    default_vocabulary: 50265,
    positions: Positions::AfterPadding,
    sequence_head: SequenceHead {
        hidden: "classifier.dense",
        activation: "Tanh",
        output: "classifier.out_proj",
    },
    ..BERT
};

const XLM_ROBERTA: Architecture =
    Architecture { model_type: "xlm-roberta", default_vocabulary: 30522, ..ROBERTA };

const MPNET: Architecture = Architecture {
    model_type: "mpnet",
    classes: &["MPNet"],
    prefix: "mpnet.",
    default_vocabulary: 30527,
    has_token_types: false,
    positions: Positions::WithDistances,
    layer: LayerNames {
        query_key_value: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
        attention_output: "attention.attn.o",
        attention_norm: "attention.LayerNorm",
        ..BERT.layer
    },
    ..ROBERTA
};

pub(super) static ARCHITECTURES: [Architecture; 5] = [BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET];
