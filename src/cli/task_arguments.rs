//! How `serve`, `inspect` and `check` are told a model's task.

use crate::contract::{ImageSettings, Labels, ModelConfig, TaskName, TextSettings};

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct TaskArguments {
    /// Take text or pictures instead of tensors. The flags below override the model's own files
    #[arg(long, value_enum, help_heading = "Task")]
    task: Option<TaskName>,
    /// A file or a URI with the name of each class, one on each line
    #[arg(long, value_name = "FILE", help_heading = "Task")]
    labels: Option<String>,
    #[command(flatten, next_help_heading = "Text tasks")]
    text: TextSettings,
    #[command(flatten, next_help_heading = "Image tasks")]
    image: ImageSettings,
}

impl TaskArguments {
    pub(super) fn add_to(self, model: ModelConfig) -> Result<ModelConfig, String> {
        let Self { task, labels, text, image } = self;
        let labels = labels.map(|uri| Labels { uri: Some(uri), ..Labels::default() });
        let model = ModelConfig { task, labels, text, image, ..model };
        model.check_task().map_err(|error| format!("{error} (--task on the command line)"))?;
        Ok(model)
    }
}
