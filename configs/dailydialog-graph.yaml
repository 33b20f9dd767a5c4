# about: Replies on DailyDialog, with a graph encoder
# size: 7 MB of text
# licence: CC BY-NC-SA 4.0
data:
  class_path: datamodules.DialogDataModule
  init_args:
    layout: graph
model:
  class_path: models.dialog.GraphModel
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
