# about: Replies on DailyDialog, with Seq2Seq and attention
# size: 7 MB of text
# licence: CC BY-NC-SA 4.0
data:
  class_path: datamodules.DialogDataModule
  init_args:
    layout: flat
    batch_size: 64
model:
  class_path: models.dialog.Seq2Seq
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
